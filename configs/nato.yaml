# The NATO streams of replay/. With a broker on localhost (`make broker`):
#   streamdet replay set-c-abnormal --config configs/nato.yaml
#   streamdet run --config configs/nato.yaml
kafka:
  bootstrap_servers: localhost:9092
  input_topic: nato
  alert_topic: nato-alerts
  group: streamdet-nato
  start_from: earliest       # alert on what was replayed before the daemon started, too

input:
  key: sensor
  time: ts                   # the other fields, one for each letter, are the channels

model:
  mode: restore              # or forecast, or shifted: the paper's Model-C, Model-A and Model-B

threshold:
  false_alert_every: 1000000 # readings of one key; fixed, so that it does not follow --rate

alerts:
  silence_after: never       # a replay ends, and that is no fault

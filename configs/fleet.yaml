# A fleet of sensors that publish JSON such as
#   {"sensor": "pump-7", "ts": "2027-01-02T10:14:33.120Z", "temp": 61.2, "flow": 32.1}
# It works as it is on such a topic, and on a file with those columns.
kafka:
  bootstrap_servers: localhost:9092
  input_topic: sensors
  alert_topic: alerts
  group: streamdet
  start_from: now            # learn from the topic's history, and alert only on what is new
  # client:
  #   security_protocol: SASL_SSL
  #   sasl_mechanism: SCRAM-SHA-512
  #   sasl_plain_username: streamdet
  #   sasl_plain_password: ${KAFKA_PASSWORD}

input:
  key: sensor
  time: ts
  # channels: [temp, flow]   # without this, every other numeric field
  # static: [rated_kw, site] # facts about the machine, in each record or in a table:
  # static_table: assets.csv
  # reorder: 10s             # if readings can arrive out of order; alerts wait as long
  # running: rpm > 100       # do not judge a machine that is off

# model:
#   path: model.safetensors  # from `streamdet train`; without it, the daemon trains itself

threshold:
  false_alert_every: auto    # the main knob: try 30d for one false alert a month from each key

alerts:
  accept_after: 5000         # readings until a lasting shift becomes the new normal

# overrides:
#   - keys: test-rig-*
#     alerts: {mute: true}

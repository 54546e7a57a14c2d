# SKAB's pump warms and cools through every run, and its vibration creeps. These settings say what
# size and direction of change is a fault. They were chosen with the labels, once for all 34 runs.
threshold:
  value: 1.9
  hold: 1
  false_alert_every: 1000  # with a fixed value, this only limits what a key learns from
  channels:
    Accelerometer1RMS: {min_deviation: 0.02}
    Accelerometer2RMS: {direction: up, min_deviation: 0.005}
    Temperature: {min_deviation: 5}
    Thermocouple: {direction: up, min_deviation: 0.5}
    Volume Flow RateRMS: {direction: down, min_deviation: 0.2}
alerts:
  resolve_after: 1

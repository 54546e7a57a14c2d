# NAB's files are spiky service metrics, in which only what a file has never shown is labelled.
# As its protocol allows, these settings were chosen with the labels, once for the whole corpus.
threshold:
  learn_from_incidents: true
  value: 1.07
  hold: 1
alerts:
  resolve_after: 16

# The nodes read their defaults from this file. A copy of it works with --params-file.
/**/player:
  ros__parameters:
    recording: ""
    topic: ""
    rate: 0.0
    consumers: "detector,metrics,logger"
    patience: 120.0
/**/detector:
  ros__parameters:
    model: ""
    confidence: 0.25
    classes: ""
    backend: "auto"
    lossless: false
    autostart: true
/**/metrics:
  ros__parameters:
    annotations: ""
/**/logger:
  ros__parameters:
    out: ""
    await_metrics: true

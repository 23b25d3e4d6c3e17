study: calibrate
description: Fits a calibration to the logs, traces, telemetry and tables in inputs.dir.
params:
  name: null  # saved as conf/calibration/NAME; null takes the name of inputs.dir

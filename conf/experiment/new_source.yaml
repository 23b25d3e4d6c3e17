study: new_source
description: How much a calibration to three runs cuts the error on a cluster's other runs.
params:
  runs: 3
  draws: 5

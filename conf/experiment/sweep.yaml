# No choices or axes of its own: give them as overrides, or copy smoke.yaml.
study: sweep
description: An answer at every point of the sweep.

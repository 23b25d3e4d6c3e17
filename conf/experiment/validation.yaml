study: validation
description: Every measured run, collective and kernel, predicted by a fit that left it out.

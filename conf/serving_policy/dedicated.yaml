# Every replica has GPUs of its own.
name: dedicated
layout: dedicated

# A well-tuned framework that has no profile of its own.
name: generic
flash_attention: true
compiled: true
dispatcher: all_to_all

# No confidential computing.
name: none
mode: none
idle_sms: false
pipelined: false
secure_collectives: false

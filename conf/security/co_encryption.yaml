# link_gcm with all three co-encryption switches on. A projection.
name: co_encryption
mode: link_gcm
idle_sms: true
pipelined: true
secure_collectives: true

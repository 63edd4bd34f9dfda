_target_: eartune.adapters.Lora
rank: 16
alpha: null # twice the rank
decoder_scale: 0.5 # multiplies alpha in a decoder; lower forgets less
dropout: 0.0
targets: all # all, encoder, decoder, or a list such as [q_proj,v_proj]
start_from: null # an earlier adapter made with these settings, such as RUN/adapters/best

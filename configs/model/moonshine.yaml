_target_: eartune.recognizers.moonshine.MoonshineRecognizer
name: UsefulSensors/moonshine-tiny # a hub name or a folder
revision: null
bucket_seconds: 0.5
gradient_checkpointing: false

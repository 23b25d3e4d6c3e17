# Reads the model from a Hugging Face config.json: model=hf_config model.path=FILE
path: null

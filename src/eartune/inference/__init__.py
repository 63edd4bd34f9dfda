"""Using a model: opening it wherever it is kept, then transcribing, scoring or exporting."""

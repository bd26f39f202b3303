"""Model versions: training, refitting, saving and loading."""

# `download` writes this. It lists `inputs` while the data has inputs that DVC cannot see.
watched: []

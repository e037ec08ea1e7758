# `plan` writes this. It lists `inputs` while the project may have inputs that DVC cannot see.
watched: []

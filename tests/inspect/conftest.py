from scripted import in_an_empty_folder, judge, script  # noqa: F401

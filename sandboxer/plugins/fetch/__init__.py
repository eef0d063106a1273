"""Getting a plugin's files from a folder, a repository, an archive or a marketplace."""

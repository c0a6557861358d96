"""Archives, files of records and Delta tables as sources. All are read where they lie."""

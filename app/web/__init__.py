"""The dashboard. The server renders every view from its URL; scripts only keep it fresh."""

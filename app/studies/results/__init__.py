"""Works out what a study's jobs show: its entries, rankings and verdict."""

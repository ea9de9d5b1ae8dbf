"""One package for each batched simulator. A backend knows where a parameter is stored and how to write it."""

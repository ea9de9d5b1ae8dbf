"""Users' policies: their formats, and how they are called on many worlds."""

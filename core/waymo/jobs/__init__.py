"""The Waymo jobs, on the common plan, receipts and commit. A job takes its items from a feed: DGP scenes, or files."""

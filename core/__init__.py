"""Everything that needs no Beam: storage, the DGP reader, tables, statistics, audits and Waymo formats."""

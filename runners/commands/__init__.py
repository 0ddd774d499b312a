"""One module for each command. `register` adds its options; heavy imports wait until it runs."""

"""Dataset statistics, gathered as whole numbers so that they merge exactly, in any order."""

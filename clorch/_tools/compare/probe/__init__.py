"""What runs beside the script. It serves both libraries, so it imports neither, nor the rest of clorch."""

"""What a DataLoader is built from."""

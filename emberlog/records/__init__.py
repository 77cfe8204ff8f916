"""Records as people write and read them: sending, receiving, and turning them into JSON and back."""

"""What two or more of Emberlog's parts need. It imports none of them."""

"""What the formats of agent episodes share: from records to episodes, and on to messages."""

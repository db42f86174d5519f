"""From what users hand over to checked, stored bytes. Nothing here touches a database."""

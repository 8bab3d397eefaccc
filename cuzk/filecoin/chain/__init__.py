"""What the chain knows of a proof or an aggregate, without any vanilla proof."""

"""The modes in which a flow writes its result."""

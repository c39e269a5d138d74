"""Cells for Montezuma's Revenge: where the player is, and what he carries."""

DYING, LEVEL, INVENTORY = 55, 57, 65  # Addresses in the RAM.


def room_and_items(ram, info, size: int = 16):
    if ram[DYING]:
        return None  # A dead end: the rollout stops here.
    x, y = info["position"]
    return ram[LEVEL], info["room"], x // size, y // size, ram[INVENTORY]

"""Phase retrieval as trace regression at rank one: equation (5) of Slawski, Li and Hein (2015)."""

"""The arithmetic of bounded sizes: a row joins the centre of the least squared distance plus price."""

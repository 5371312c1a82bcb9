"""Markdown for tables and figures."""


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def save_figure(figure, output_directory, name, caption):
    """Write `name`.png and return the Markdown that embeds it."""
    figure.savefig(output_directory / f"{name}.png", dpi=110, bbox_inches="tight", pad_inches=0.3)
    return f"![{caption}]({name}.png)\n"

"""Fig. 2B: density estimation on binarised gene expression. The paper's sizes are 50 and 200."""

import pandas as pd

from experiments import density, genes, report


def main(arguments: list[str] | None = None) -> None:
    parser = report.make_parser(__doc__, repeats=5)
    genes.add_options(parser, 50, 100)
    density.add_options(parser)
    options = parser.parse_args(arguments)
    records = pd.DataFrame(
        {"rows": part.size, "seed": part.seed, **record}
        for part in genes.partitions(parser, options)
        for record in density.measure(part.X, options, part.seed)
    )
    report.save(
        options.out, "expression", records, density.tables(records), density.figure(records)
    )


if __name__ == "__main__":
    main()

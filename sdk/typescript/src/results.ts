// An answer that may take many pages. Nothing is asked for until it is read.

export interface Page<Row> {
  rows: Row[];
  /** Present when there may be more, even after an empty page. Pass it as `cursor`. */
  nextCursor?: string;
}

/** How many rows to ask for at a time: a page's worth, or `limit` if that is fewer. */
export function pageRows(limit: number | undefined): number {
  return Math.min(limit ?? Infinity, 1_000);
}

/** Iterate it for the rows. Every page is read at the first one's coordinate, whatever is written meanwhile. */
export class Results<Row, P extends Page<Row> = Page<Row>> implements AsyncIterable<Row> {
  constructor(
    private readonly read: (cursor: string | undefined) => Promise<P>,
    private readonly bounds: { cursor?: string; limit?: number },
  ) {}

  /** One page, of at most `limit` rows. */
  page(): Promise<P> {
    return this.read(this.bounds.cursor);
  }

  /** Every page to the end of the answer, each of at most `limit` rows. */
  async *pages(): AsyncGenerator<P, void> {
    let { cursor } = this.bounds;
    do {
      const page = await this.read(cursor);
      cursor = page.nextCursor;
      yield page;
    } while (cursor !== undefined);
  }

  async toArray(): Promise<Row[]> {
    const batches = [];
    for await (const rows of this.batches()) batches.push(rows);
    return ([] as Row[]).concat(...batches);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Row, void> {
    for await (const rows of this.batches()) {
      for (const row of rows) yield row;
    }
  }

  private async *batches(): AsyncGenerator<Row[], void> {
    let wanted = this.bounds.limit ?? Infinity;
    for await (const { rows } of this.pages()) {
      yield rows.length > wanted ? rows.slice(0, wanted) : rows;
      wanted -= rows.length;
      if (wanted <= 0) return;
    }
  }
}

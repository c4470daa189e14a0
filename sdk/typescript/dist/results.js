// An answer that may take many pages. Nothing is asked for until it is read.
/** How many rows to ask for at a time: a page's worth, or `limit` if that is fewer. */
export function pageRows(limit) {
    return Math.min(limit ?? Infinity, 1_000);
}
/** Iterate it for the rows. Every page is read at the first one's coordinate, whatever is written meanwhile. */
export class Results {
    read;
    bounds;
    constructor(read, bounds) {
        this.read = read;
        this.bounds = bounds;
    }
    /** One page, of at most `limit` rows. */
    page() {
        return this.read(this.bounds.cursor);
    }
    /** Every page to the end of the answer, each of at most `limit` rows. */
    async *pages() {
        let { cursor } = this.bounds;
        do {
            const page = await this.read(cursor);
            cursor = page.nextCursor;
            yield page;
        } while (cursor !== undefined);
    }
    async toArray() {
        const batches = [];
        for await (const rows of this.batches())
            batches.push(rows);
        return [].concat(...batches);
    }
    async *[Symbol.asyncIterator]() {
        for await (const rows of this.batches()) {
            for (const row of rows)
                yield row;
        }
    }
    async *batches() {
        let wanted = this.bounds.limit ?? Infinity;
        for await (const { rows } of this.pages()) {
            yield rows.length > wanted ? rows.slice(0, wanted) : rows;
            wanted -= rows.length;
            if (wanted <= 0)
                return;
        }
    }
}

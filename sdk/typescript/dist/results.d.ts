export interface Page<Row> {
    rows: Row[];
    /** Present when there may be more, even after an empty page. Pass it as `cursor`. */
    nextCursor?: string;
}
/** How many rows to ask for at a time: a page's worth, or `limit` if that is fewer. */
export declare function pageRows(limit: number | undefined): number;
/** Iterate it for the rows. Every page is read at the first one's coordinate, whatever is written meanwhile. */
export declare class Results<Row, P extends Page<Row> = Page<Row>> implements AsyncIterable<Row> {
    private readonly read;
    private readonly bounds;
    constructor(read: (cursor: string | undefined) => Promise<P>, bounds: {
        cursor?: string;
        limit?: number;
    });
    /** One page, of at most `limit` rows. */
    page(): Promise<P>;
    /** Every page to the end of the answer, each of at most `limit` rows. */
    pages(): AsyncGenerator<P, void>;
    toArray(): Promise<Row[]>;
    [Symbol.asyncIterator](): AsyncGenerator<Row, void>;
    private batches;
}

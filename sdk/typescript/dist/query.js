// The query language as types. A query is sent as it is written, and the server is what checks it.
export {};

-- How far each shard's feed has been copied. An event's number means something only in its lineage.
create table positions (
	shard      text   not null,
	lineage    text   not null,
	next_event bigint not null,
	primary key (shard, lineage)
);

create table trades (
	shard        text   not null,
	lineage      text   not null,
	event        bigint not null,
	instrument   text   not null,
	price_ticks  bigint not null,
	price        numeric,
	quantity     bigint not null,
	maker        bigint not null,
	taker        bigint not null,
	maker_client bigint not null,
	taker_client bigint not null,
	taker_side   text   not null,
	reported_at  timestamptz not null default now(),
	primary key (shard, lineage, event)
);

create table order_history (
	shard       text   not null,
	lineage     text   not null,
	event       bigint not null,
	instrument  text   not null,
	price_ticks bigint not null,
	price       numeric,
	quantity    bigint not null,
	kind        text   not null,
	client      bigint not null,
	order_id    bigint not null,
	side        text   not null,
	remaining   bigint not null,
	ioc         boolean,
	reason      text,
	reported_at timestamptz not null default now(),
	primary key (shard, lineage, event, kind)
);

create index on order_history (client, order_id);

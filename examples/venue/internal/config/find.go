package config

import "fmt"

// Shard finds one by its name.
func (v *Venue) Shard(name string) (Shard, error) {
	for _, s := range v.Shards {
		if s.Name == name {
			return s, nil
		}
	}
	return Shard{}, fmt.Errorf("there is no shard %.80q: use the name of a [[shard]] in the configuration", name)
}

// Instrument finds one by its symbol.
func (v *Venue) Instrument(symbol string) (Instrument, error) {
	for _, i := range v.Instruments {
		if i.Symbol.String() == symbol {
			return i, nil
		}
	}
	return Instrument{}, fmt.Errorf("there is no instrument %.80q: use the symbol of an [[instrument]] in the configuration", symbol)
}

// Trader finds one by its comp_id.
func (v *Venue) Trader(compID string) (Trader, error) {
	for _, t := range v.Traders {
		if t.CompID == compID {
			return t, nil
		}
	}
	return Trader{}, fmt.Errorf("there is no trader %.80q: use the comp_id of a [[trader]] in the configuration", compID)
}

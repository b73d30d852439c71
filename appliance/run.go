package appliance

import (
	"context"
	"log/slog"
	"strings"

	"github.com/spindle/spindle/appliance/service"
)

// Run serves until ctx ends or the node meets a fault. It takes the process over: see [Start],
// and it collects garbage only when memory has grown.
func Run(ctx context.Context, c Config, s service.Service, log *slog.Logger) error {
	n, err := Start(c, s)
	if err != nil {
		return err
	}
	collectRarely()
	announce(n.Status(), log)
	select {
	case <-ctx.Done():
		log.Info("stopping")
	case <-n.Failed():
	}
	return n.Stop()
}

func announce(s Status, log *slog.Logger) {
	for _, notice := range s.Notices {
		log.Warn(notice)
	}
	for _, missing := range s.Missing {
		log.Warn(missing)
	}
	for _, t := range s.Threads {
		log.Info("thread", "stages", strings.Join(t.Stages, ","), "cpus", t.Allowed, "wait", t.Wait)
	}
	log.Info("serving", "service", s.Service, "listen", s.Listen, "feed", s.Feed, "admin", s.Admin,
		"packet_path", s.PacketPath, "direct_io", s.DirectIO, "committed", s.Committed)
}

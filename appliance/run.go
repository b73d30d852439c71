package appliance

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/spindle/spindle/appliance/service"
)

// Run serves until ctx ends or the node meets a fault. It takes the process over: see [Start],
// and it collects garbage only when memory has grown.
func Run(ctx context.Context, c Config, newService func() service.Service) error {
	log := cmp.Or(c.Log, slog.Default())
	slow := time.AfterFunc(time.Second, func() { log.Info("starting: a long journal takes a while to replay") })
	n, err := Start(ctx, c, newService)
	if slow.Stop(); errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	defer collectRarely()()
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
	if k := s.Keys; k != nil {
		for _, warning := range k.Warnings {
			log.Warn(warning)
		}
		log.Info("keys", "node", k.Node, "authority", k.Authority, "list_version", k.ListVersion, "clients", k.Clients, "expires", k.Expires)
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

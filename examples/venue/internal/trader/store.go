package trader

import (
	"sync"

	"github.com/quickfixgo/quickfix"
)

// store guards the sending half of quickfix's memory store. Unguarded, Send would write to it
// while the session reads it to answer a ResendRequest.
type store struct {
	quickfix.MessageStore
	sending sync.Mutex
}

type stores struct{}

func (stores) Create(id quickfix.SessionID) (quickfix.MessageStore, error) {
	memory, err := quickfix.NewMemoryStoreFactory().Create(id)
	return &store{MessageStore: memory}, err
}

func (s *store) NextSenderMsgSeqNum() int {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.MessageStore.NextSenderMsgSeqNum()
}

func (s *store) SaveMessageAndIncrNextSenderMsgSeqNum(sequence int, message []byte) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.MessageStore.SaveMessageAndIncrNextSenderMsgSeqNum(sequence, message)
}

// IterateMessages calls each without the lock, since each takes one that Send holds while it saves.
func (s *store) IterateMessages(first, last int, each func([]byte) error) error {
	s.sending.Lock()
	messages, err := s.GetMessages(first, last)
	s.sending.Unlock()
	for i := 0; err == nil && i < len(messages); i++ {
		err = each(messages[i])
	}
	return err
}

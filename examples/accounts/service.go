package main

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"gorm.io/gorm"

	"github.com/txlock/txlock"
	"github.com/txlock/txlock/gormlock"
	"github.com/txlock/txlock/httplock"
)

const (
	accounts = txlock.Namespace("account")
	lockWait = txlock.Timeout(30 * time.Second)
)

// entry is a deposit, or if negative a withdrawal.
type entry struct {
	ID        int64
	AccountID int64 `gorm:"index"`
	Amount    int32
}

func (entry) TableName() string { return "account_entries" }

type service struct{ db *gorm.DB }

func routes(db *gorm.DB, noLock bool) http.Handler {
	perAccount := httplock.Middleware(gormlock.New(db), func(r *http.Request) (txlock.Key, error) {
		id, err := accountID(r)
		if err == nil && noLock {
			err = httplock.ErrSkip
		}
		return accounts.ID(id), err
	}, httplock.With(lockWait))

	s := service{db}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /accounts/{id}", s.show)
	mux.Handle("POST /accounts/{id}/entries", perAccount(http.HandlerFunc(s.post)))
	return http.MaxBytesHandler(mux, 1<<10)
}

func accountID(r *http.Request) (int64, error) { return strconv.ParseInt(r.PathValue("id"), 10, 64) }

func (s service) show(w http.ResponseWriter, r *http.Request) {
	id, err := accountID(r)
	if err != nil {
		http.Error(w, "the account must be a number", http.StatusBadRequest)
		return
	}
	balance, err := balanceOf(s.db.WithContext(r.Context()), id)
	if err != nil {
		fail(w, err)
		return
	}
	answer(w, http.StatusOK, balance)
}

// post reads, checks and writes, which is safe because it holds the account's key.
func (s service) post(w http.ResponseWriter, r *http.Request) {
	var posting struct {
		Amount int32 `json:"amount"`
	}
	if err := json.NewDecoder(r.Body).Decode(&posting); err != nil || posting.Amount == 0 {
		http.Error(w, `send {"amount": N}, with a 32-bit integer other than 0`, http.StatusBadRequest)
		return
	}
	id, _ := accountID(r) // The key function has checked it.
	tx, locked := httplock.Tx[*gorm.DB](r.Context())
	if !locked { // only with -no-lock
		tx = s.db.WithContext(r.Context())
	}

	balance, err := balanceOf(tx, id)
	if err != nil {
		fail(w, err)
		return
	}
	if balance += int64(posting.Amount); balance < 0 && posting.Amount < 0 {
		http.Error(w, "insufficient funds", http.StatusUnprocessableEntity)
		return
	}
	if err := tx.Create(&entry{AccountID: id, Amount: posting.Amount}).Error; err != nil {
		fail(w, err)
		return
	}
	answer(w, http.StatusCreated, balance)
}

func balanceOf(db *gorm.DB, id int64) (balance int64, err error) {
	err = db.Model(&entry{}).Where("account_id = ?", id).Select("COALESCE(SUM(amount), 0)").Scan(&balance).Error
	return balance, err
}

func answer(w http.ResponseWriter, status int, balance int64) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]int64{"balance": balance})
}

func fail(w http.ResponseWriter, err error) {
	slog.Error("request failed", "error", err)
	http.Error(w, "something went wrong", http.StatusInternalServerError)
}

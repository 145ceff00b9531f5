<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Locks;
use Baton\Support\Alerts;
use Baton\Support\RedisUrl;
use Baton\Support\Text;
use think\event\HttpEnd;
use think\Service;

final class BatonService extends Service
{
    public function register(): void
    {
        $this->app->config->set($this->app->config->get('baton', []) + (require __DIR__ . '/config.php'), 'baton');
        $transactions = new DatabaseTransactions();
        $this->app->instance(DatabaseTransactions::class, $transactions);
        $this->app->bind(Locks::class, fn (): Locks => new Locks($this->settings(), $transactions));

        // An application's own Db stays, and its locks are then released later.
        if (!$this->app->bound(\think\Db::class)) {
            $this->app->bind(\think\Db::class, Db::class);
        }
    }

    public function boot(DatabaseTransactions $transactions): void
    {
        $aliases = $this->app->config->get('middleware.alias', []) + ['baton' => LockRequest::class];
        $this->app->config->set(['alias' => $aliases], 'middleware');
        $this->commands([ListCommand::class]);
        $this->app->event->listen(HttpEnd::class, static fn () => $transactions->releaseEnded());
        Alerts::sendTo(fn (string $level, string $message) => $this->app->log->log($level, $message));
    }

    /** @return array<array-key, mixed> */
    private function settings(): array
    {
        $settings = (array) $this->app->config->get('baton');
        if (($settings['driver'] ?? null) === 'redis' && ($settings['url'] ?? '') === '') {
            $name = (string) ($settings['store'] ?? 'redis');
            $store = (array) ($this->app->config->get('cache.stores', [])[$name] ?? []);
            if (stripos((string) ($store['type'] ?? ''), 'redis') === false) {
                throw new \InvalidArgumentException(sprintf(
                    'config/cache.php has no Redis store %s. Set "store" or "url" in config/baton.php.',
                    Text::quote($name),
                ));
            }
            $database = $settings['select'] ?? $store['select'] ?? 0;
            $settings['url'] = RedisUrl::of([$store], ['database' => $database] + $store);
            $settings['prefix'] = ($store['prefix'] ?? '') . ($settings['prefix'] ?? 'baton:');
        }
        unset($settings['store'], $settings['select']);
        return $settings;
    }
}

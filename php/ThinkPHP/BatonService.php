<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Locks;
use Baton\Support\Alerts;
use think\event\HttpEnd;
use think\Service;

final class BatonService extends Service
{
    /** They replace ThinkPHP's classes, but not the application's own. */
    private const SUBCLASSES = [
        \think\Db::class => Db::class,
        \think\Cache::class => Cache::class,
        \think\Middleware::class => Middleware::class,
    ];

    public function register(): void
    {
        $settings = new Settings($this->app, $transactions = new DatabaseTransactions());
        $this->app->instance(Settings::class, $settings);
        $this->app->instance(DatabaseTransactions::class, $transactions);
        $this->app->bind(Locks::class, static fn (): Locks => new Locks($settings->toArray(), $transactions));
        foreach (self::SUBCLASSES as $stock => $subclass) {
            if (!$this->app->bound($stock)) {
                $this->app->bind($stock, $subclass);
            } elseif ($this->app->exists($stock) && $this->app->make($stock)::class === $stock) {
                $this->app->instance($stock, self::convert($this->app->make($stock), $subclass));
            }
        }
    }

    public function boot(DatabaseTransactions $transactions): void
    {
        $aliases = $this->app->config->get('middleware.alias', []) + ['baton' => LockRequest::class];
        $this->app->config->set(['alias' => $aliases], 'middleware');
        $this->commands([
            Commands\ListCommand::class, Commands\ReleaseCommand::class, Commands\DoctorCommand::class,
            Commands\RunCommand::class,
        ]);
        $this->app->event->listen(HttpEnd::class, static fn () => $transactions->releaseEnded());
        Alerts::sendTo(fn (string $level, string $message) => $this->app->log->log($level, $message));
    }

    /**
     * For one that a listener of AppInit has used. It keeps its listeners, and connects again.
     *
     * @param class-string $subclass
     */
    private static function convert(object $stock, string $subclass): object
    {
        $copy = (new \ReflectionClass($subclass))->newInstanceWithoutConstructor();
        foreach ((new \ReflectionObject($stock))->getProperties() as $property) {
            $isCopied = !$property->isStatic() && !in_array($property->name, ['instance', 'drivers'], true);
            if ($isCopied && $property->isInitialized($stock)) {
                $property->setValue($copy, $property->getValue($stock));
            }
        }
        return $copy;
    }
}
